"""The model's identity, the dialogue's words, and the settings that all studies share."""
