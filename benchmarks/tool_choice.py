"""How often a model picks the right tool, or rightly none, under tool_choice "auto". The cases are model-labelled."""

import sys

import triptych

TOOLS = {
    "get_weather": ("Get the current weather in a city", "city"),
    "calculate": ("Evaluate an arithmetic expression", "expression"),
    "set_timer": ("Start a timer", "duration"),
    "search_flights": ("Find flights to a destination", "destination"),
}
CASES = {
    "get_weather": (
        "Is it raining in Bergen?",
        "What's the weather like in Cairo?",
        "Do I need a coat in Lima today?",
        "How hot is Delhi right now?",
    ),
    "calculate": (
        "What is 481 times 37?",
        "Work out 15% of 2300.",
        "Compute (12 + 9) / 7.",
        "How much is 9876 minus 5432?",
    ),
    "set_timer": (
        "Set a timer for ten minutes.",
        "Wake me in half an hour.",
        "Count down 45 seconds.",
        "Time my eggs for 6 minutes.",
    ),
    "search_flights": (
        "Find me a flight to Tokyo.",
        "I need to fly to Madrid.",
        "Any planes going to Nairobi?",
        "Get me airline tickets to Quito.",
    ),
    None: ("Hello, how are you?", "Tell me a joke.", "Who wrote Hamlet?", "Thanks, that's all."),
}

if __name__ == "__main__":
    tools = [
        {
            "name": name,
            "description": purpose,
            "parameters": {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]},
        }
        for name, (purpose, argument) in TOOLS.items()
    ]
    for expected, questions in CASES.items():
        replies = [
            triptych.chat(
                question, model=sys.argv[1], tools=tools, temperature=0, max_tokens=60, reasoning_effort="none"
            )
            for question in questions
        ]
        picked = [reply.tool_calls[0].name if reply.tool_calls else None for reply in replies]
        print(f"{expected}: {picked.count(expected)} of {len(picked)}")
        for reply, name in zip(replies, picked, strict=True):
            if name != expected:
                print(f"  instead: {name or reply.text!r}")
