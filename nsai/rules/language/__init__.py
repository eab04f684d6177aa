"""The language of rule files. Nothing here imports torch, so that checking a file is quick.

- `schema` defines the file's format as pydantic models: facts, rules and exclusive groups.
- `conditions` parses the expression in a fact's ``when:``.
- `rulebase` has `RuleBase`, which numbers the facts and rules and sorts them into strata for the engine.
- `checks` finds what is wrong between entries, such as an unknown fact or a negation inside a cycle.
- `files` puts those together: `load_rules` reads a file, and reports every problem with its line.
"""
