"""The `Study` record, a folder for each built-in study, and what several of them share."""
