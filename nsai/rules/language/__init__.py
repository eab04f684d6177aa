"""The language of rule files: their schema, their checks, and the conditions in ``when:``. It needs no torch."""
