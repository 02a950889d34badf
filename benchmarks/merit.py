"""How many first questions a model gets right, greedy and with thinking off. The cases are model-labelled.

python benchmarks/merit.py MODEL
"""

import re
import sys

import triptych

NOTE = (
    "The ferry to Vik leaves pier 4 at 9:40 and takes 55 minutes. Tickets cost 12 euros, or 7 for children. "
    "Bicycles travel free, but dogs need a ticket of 3 euros. There is no service on Mondays.\n\n"
)
# Each case is the turns of a conversation, then a pattern that a right answer holds.
CASES = {
    "Knowledge": (
        ("What is the capital of Australia?", "canberra"),
        ("Who wrote Pride and Prejudice?", "austen"),
        ("What is the chemical symbol for potassium?", r"\bK\b"),
        ("Which planet has the shortest year?", "mercury"),
        ("In which year did the Berlin Wall fall?", "1989"),
        ("Which organ makes insulin?", "pancreas"),
        ("Which currency is used in Switzerland?", "franc"),
        ("Which river flows through Budapest?", "danube"),
    ),
    "Reasoning": (
        ("What is 17 + 26?", r"\b43\b"),
        ("What is 12 times 14?", r"\b168\b"),
        ("I had 20 eggs, used 6 and bought 12. How many do I have? Answer briefly.", r"\b26\b"),
        ("What is 15% of 200? Answer briefly.", r"\b30\b"),
        ("Today is Friday. Which day is it in three days? Answer briefly.", "monday"),
        ("How many minutes are there in two and a half hours? Answer briefly.", r"\b150\b"),
        ("A box is heavier than a bag, and a jar is lighter than the bag. Name only the lightest.", r"^[^.]*jar\W*$"),
        ("Which number comes next: 3, 6, 12, 24? Answer briefly.", r"\b48\b"),
    ),
    "Instructions": (
        ("Reply with only the word: ready", r"^\W*ready\W*$"),
        ("Write 'good morning' in capital letters, and nothing else.", r"^\W*(?-i:GOOD MORNING)\W*$"),
        ("Name three fruits on one line, with commas between, and nothing else.", r"^[\w ]+, [\w ]+, [\w ]+\.?$"),
        ("Is ice hotter than steam? Answer yes or no.", r"^\W*no\b"),
        ("Positive or negative? Answer in one word: 'The soup was cold and the waiter rude.'", r"^\W*negative\W*$"),
        ("Give a JSON object with the key city set to Oslo, and nothing else.", r'^[`\w\s]*\{\s*"city": ?"Oslo"\s*\}'),
        ("Sort these numbers from small to large: 41, 7, 19. Answer briefly.", r"\b7\D+19\D+41\b"),
        ("Correct the grammar: 'She go to school yesterday.'", "went to school"),
    ),
    "Reading and memory": (
        (f"{NOTE}Which pier does it leave from?", r"\b(4|four)\b"),
        (f"{NOTE}What does a dog's ticket cost?", r"\b(3|three)\b"),
        (f"{NOTE}On which day is there no ferry?", "monday"),
        (f"{NOTE}When does it arrive? Answer briefly.", "10:35"),
        (f"{NOTE}What do one adult and one child pay together? Answer briefly.", r"\b19\b"),
        ("My cat is called Pickle.", "What a fine name!", "What is my cat called?", "pickle"),
        ("I live in Lyon.", "A lovely city.", "Which country do I live in?", "france"),
        ("Remember the number 58.", "I will.", "Add two to my number.", r"\b60\b"),
    ),
    "Code and languages": (
        ("In Python, which function gives the length of a list?", r"\blen\b"),
        ("Write a Python function that reverses a string. Give only code.", r"\[::-1\]|reversed\("),
        ("Write an SQL query that counts the rows of the table orders.", r"count\((\*|1)\).*from\s+orders"),
        ("Which git command makes a new branch and switches to it?", "checkout -b|switch -c"),
        ("Translate into French: 'The cat is black.'", "le chat est noir"),
        ("Translate into English: 'Ich habe zwei Brüder.'", "two brothers"),
        ("¿Cuál es la capital de Italia?", r"\broma\b"),
        ("Translate into Spanish: 'Where is the library?'", "dónde (está|se encuentra) la biblioteca"),
    ),
}


def is_right(*turns: str, pattern: str) -> bool:
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    reply = triptych.chat(messages, model=sys.argv[1], temperature=0, max_tokens=64, reasoning_effort="none")
    return bool(re.search(pattern, reply.text.strip(), re.IGNORECASE | re.DOTALL))


if __name__ == "__main__":
    for kind, cases in CASES.items():
        print(f"{kind}: {sum(is_right(*case[:-1], pattern=case[-1]) for case in cases)} of {len(cases)}", flush=True)
