"""The report's frame and parts, the token view and the terminal. None knows any one study."""
