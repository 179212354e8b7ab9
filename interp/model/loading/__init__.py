"""From a name or a folder to a TransformerLens model that gives the logits of transformers."""
