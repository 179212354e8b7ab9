"""From statements to prompts, and from replies to verdicts."""
