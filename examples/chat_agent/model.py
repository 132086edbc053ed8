"""A scripted model: it counts the words of each file that the user names, a tool call at a time, and then answers."""

import re

FILE_NAME = re.compile(r"[\w./-]+\.\w+")


async def generate_reply(conversation: list[dict]) -> dict:
    """Return the assistant's next message in `conversation`: a `tool_call`, or the answer as `content`."""
    files, results = [], []
    for message in conversation:
        match message:
            case {"role": "user", "content": str(text)}:
                files += FILE_NAME.findall(text)
            case {"role": "tool", "content": result}:
                results.append(result)
            case {"role": "assistant", "content": _}:
                files, results = [], []
    if len(results) < len(files):
        return {"role": "assistant", "tool_call": {"name": "count_words", "arguments": {"file": files[len(results)]}}}
    answer = "; ".join(f"{file}: {result}" for file, result in zip(files, results, strict=True))
    return {"role": "assistant", "content": answer or "Name some files, and I will count their words."}
