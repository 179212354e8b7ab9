"""How an answer is found in a reply, and when two answers are the same. The rules are English."""
