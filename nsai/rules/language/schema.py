"""The format of a rule file, as pydantic models.

The models' docstrings and descriptions are also the text of the JSON Schema that ``nsai rules schema`` prints.
"""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue

VERSION = 1

Id = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Source = Literal["column", "when", "perception", "derived"]


class Premise(NamedTuple):
    """A literal: the id of a fact, which may be negated."""

    fact: str
    negated: bool

    @classmethod
    def parse(cls, text: str) -> "Premise":
        """Read ``"fever"`` or ``"not fever"``. The ``not`` may be in any case."""
        first, *rest = text.split(maxsplit=1)
        return cls(rest[0], True) if rest and first.lower() == "not" else cls(text, False)


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)


class Fact(_Entry):
    """Something that holds of a case to a degree from 0 to 1."""

    id: Id
    name: str | None = Field(default=None, description="What explanations call it.")
    initial: Share | None = Field(default=None, description="Its value where a cell that it needs is empty.")
    when: str | None = Field(default=None, description="A condition over columns, such as `Torque [Nm]` > 40.")
    source: Source | None = Field(default=None, description="Where its value comes from.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        # A bare id is a fact too.
        return handler(schema) | {"type": ["object", "string"]}


class Rule(_Entry):
    """If the premises hold, so does the conclusion."""

    id: Id
    name: str | None = Field(default=None, description="What explanations call it.")
    premises: list[Id] = Field(min_length=1, description='Fact ids. Negate one as "not fever".')
    conclusion: Id
    weight: Share = Field(default=1.0, description="The confidence that it gives when its premises hold.")
    strengths: list[Share] | None = Field(
        default=None, description="How much each premise counts; by default, in full."
    )
    at_least: int | None = Field(default=None, ge=1, description="How many premises must hold; by default, all.")
    hard: bool = Field(default=False, description="Never learned, and never overridden by the network.")

    @property
    def literals(self) -> list[Premise]:
        """The premises, each parsed into its fact and whether it is negated."""
        return list(map(Premise.parse, self.premises))

    @property
    def premise_strengths(self) -> list[float]:
        """The strength of each premise, which is 1 where the file gives none."""
        return self.strengths or [1.0] * len(self.premises)

    @property
    def needed(self) -> int:
        """The number of premises that must hold."""
        return self.at_least or len(self.premises)


class Exclusive(_Entry):
    """Facts of which exactly one holds, such as the classes of a classifier."""

    id: Id = Field(description="A column of this name labels a case with the id of the fact that holds.")
    facts: list[Id] = Field(min_length=2)


class Constraint(_Entry):
    """Facts that never hold together. Every confidence is conditioned on that."""

    id: Id
    never: list[Id] = Field(min_length=1, description='Fact ids, which may be negated: [dog, "not animal"].')
    at_least: int | None = Field(default=None, ge=1, description="How many of them are too many; by default, all.")

    @property
    def literals(self) -> list[Premise]:
        """The entries of ``never``, each parsed into its fact and whether it is negated."""
        return list(map(Premise.parse, self.never))


class RuleFile(_Entry):
    """An nsai rule file."""

    json_schema: str | None = Field(default=None, alias="$schema")
    version: int = Field(default=VERSION, ge=1, le=VERSION, description="Of the format.")
    facts: list[Fact]
    rules: list[Rule]
    exclusive: list[Exclusive] = []
    constraints: list[Constraint] = []
