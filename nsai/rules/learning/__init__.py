"""The trainable rule model, in plain torch.

A batch goes from the network through the rule engine to decisions, and from there to a loss or to scores:

- `model` joins those steps in one module, `RuleModel`.
- `perception` is the network. It gives a logit for each perceived fact and a residual for each conclusion.
- `choices` turns logits into probabilities for a list of facts, some of which are classes that exclude each other.
- `decision` combines the rules' confidences with the residuals, and decides which conclusions hold.
- `losses` has the training losses, and `metrics` the validation and test scores.
- `calibration` sets the decision thresholds from validation data.
- `audit` measures each rule by itself.
- `saved` reads the rules from a checkpoint, and `editing` carries learned values over to an edited rule file.
"""
