"""From a user's files and items to `nsai.abduction.Examples`.

`records` reads a table or JSON Lines as it stands, `manifest` interprets those records in the terms of the knowledge,
and `rows` packs them into tensors. `items` does all that for a ``Dataset``. `handwriting` cuts a picture into symbols.
"""
