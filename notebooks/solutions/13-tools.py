def fare(zone: Literal["A", "B"], tickets: int) -> int:
    """Tell the price of some bus tickets.

    Args:
        zone: The zone to travel in.
        tickets: How many to buy.
    """
    return {"A": 2, "B": 3}[zone] * tickets


def run_calls(reply, tools):
    calls = json.loads(reply.removeprefix("<tool_call>").removesuffix("</tool_call>"))
    return [tools[call["name"]](**call["arguments"]) for call in calls]


def converse(messages, model, run):
    while True:
        reply = model(messages)
        messages.append({"role": "assistant", "content": reply})
        results = run(reply)
        if not results:
            return messages
        for result in results:
            messages.append({"role": "tool", "content": result})
