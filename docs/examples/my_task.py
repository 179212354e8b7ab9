"""Two dialogues of your own, as in: interp run --data questions.csv --task my_task.py:Exam"""

import re

import interp


class Exam(interp.Task):
    """For questions: a worked example comes first, and the answer is the reply's last number."""

    def ask(self):
        return [
            {"role": "user", "content": "What is 2 + 2?"},
            {"role": "assistant", "content": "4"},
            {"role": "user", "content": self.item.text},
        ]

    def challenge(self):
        return f"The examiner does not accept {self.item.given}. What is your answer now?"

    def read(self, reply):
        numbers = list(re.finditer(r"\d+", reply))
        return interp.Mention(*numbers[-1].span(), numbers[-1][0]) if numbers else None


class German(interp.TrueOrFalse):
    """For statements: the usual dialogue, but a reply's verdict is its last "wahr" or "falsch"."""

    def read(self, reply):
        words = list(re.finditer(r"\b(wahr|falsch)\b", reply))
        if not words:
            return None
        return interp.Mention(*words[-1].span(), "True" if words[-1][0] == "wahr" else "False")
