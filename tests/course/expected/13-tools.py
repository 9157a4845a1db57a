CLAIMS = [
    r"calls when free: \[\]\ntext: (?!.*snow).*Oslo",
    r'(?s)"object".*"enum": \[\s*"Paris",\s*"Oslo",\s*"Cairo"\s*\].*"required": \[\s*"city"',
    r"text: <tool_call>\[\{.*\}\]</tool_call>\ncalls: \[\('weather', \{'city': 'Oslo'\}\)\]",
    r"\n[2-4] tokens were drawn, and 2[4-9] forced",
    r"drawn: \['Os?'(, '[\"}\]]+')+\]\nthe tool was asked about: \[\]",
    r"tool: snow\nassistant: There is snow in Oslo\.\nthe tool was asked about: \['Oslo'\]\n",
    r"\"Cairo\".*\ntool: sun\nassistant: .*Oslo.*\nthe tool was asked about: \['Oslo', 'Cairo'\]",
    r"\"(Paris|Oslo|Cairo)\".*\ntool: (\w+)\nassistant: There is \2 in Tokyo",
]

WRONG = {
    "fare": [
        ('Literal["A", "B"]', "str", r'"zone": "C".*List just those'),
        ('Literal["A", "B"]', 'Literal["A", "B", "D"]', r'"zone": "D".*List just those'),
        ('Literal["A", "B"]', 'Literal["A", "B"] | None', r'"zone": null.*List just those'),
        ('Literal["A", "B"]', 'Literal["A, B"]', "cannot write.*both zones"),
        ("tickets: int", "tickets: float", r"1\.5.*more than whole numbers"),
        ("tickets: int", "tickets: Literal[1, 2]", "37.*any whole number"),
        ("tickets: int", "tickets", "needs a type hint"),
        ("tickets: int", "tickets: int = 1", "default"),
        ("        tickets: How many to buy.\n", "", "a line under `Args:`"),
    ],
    "run_calls": [
        ('.removesuffix("</tool_call>")', "", "JSONDecodeError.*both markers"),
        ("(**call", "(call", "one argument"),
        ("(**call", "(*call", "arguments' names"),
        ('**call["arguments"]', '*call["arguments"].values()', "gave \\[-5\\].*by name"),
        ('tools[call["name"]]', 'tools[calls[0]["name"]]', "first one's tool"),
        ("in calls]", "in calls[:1]]", "only the first call"),
        ("in calls]", "in calls][0]", "Return a list"),
    ],
    "converse": [
        ('"role": "tool"', '"role": "user"', "user did not say"),
        ('messages.append({"role": "assistant", "content": reply})', "pass", "No reply"),
        (
            'messages.append({"role": "assistant",',
            'run(reply) and messages.append({"role": "assistant",',
            "answer is missing",
        ),
        ('"content": result})', '"content": result})\n        return messages', "only once"),
        ("in results:", "in results[:1]:", "only the first result"),
        ("in results:", "in [results]:", "whole list"),
        ("in results:", "in run(reply):", "2 times.*in a variable"),
        ("model(messages)", "model(messages[-1:])", "showed it.*all the messages"),
        ("return messages", "return reply", "only the answer"),
    ],
}

ALSO_RIGHT = {
    "fare": [('Literal["A", "B"]', 'Literal["B", "A"]'), (") -> int:", "):")],
    "run_calls": [
        ('reply.removeprefix("<tool_call>").removesuffix("</tool_call>")', "reply[11:-12]")
    ],
    "converse": [
        ("    while True:", "    messages = list(messages)\n    for _ in range(8):"),
        ('"content": result}', '"content": result, "name": "weather"}'),
    ],
}
