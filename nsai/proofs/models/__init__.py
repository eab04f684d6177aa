"""The networks behind the Entailer and the retriever. They make up two models.

`chooser.Chooser` picks a set of sentences from a pool: the leaves of a proof, or the premises of one step.

- `words` encodes each sentence once, with a frozen pretrained encoder.
- `word_overlap` finds which words a sentence shares with the goal and with the other sentences.
- `set_scorer` turns both into the score of a set.
- `shortlist` cheaply narrows a large pool down to the sentences that are worth adding to a set.
- `chooser` runs a beam search over sets with those scores, and `set_losses` trains on the sets that it tried.

`writer.Writer` is the T5 model that writes a step's conclusion.

- `writer` converts prompts and answers to and from tokens, and holds the training loss.
- `decoding` is the beam search over tokens, and `beams` runs T5's decoder layers for it.
"""
