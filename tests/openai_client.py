"""Puts one question to the gateway with OpenAI's own client, and prints what the client saw."""

import json
import sys

import openai

client = openai.OpenAI(max_retries=0)
request = {"model": "sim-one", "messages": [{"role": "user", "content": sys.argv[1]}]}

whole = client.chat.completions.create(**request)
chunks = list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
choices = [choice for chunk in chunks for choice in chunk.choices]

wrong_key = None
try:
    client.with_options(api_key="wrong").chat.completions.create(**request)
except openai.AuthenticationError as error:
    wrong_key = error.code

seen = {
    "models": [model.id for model in client.models.list()],
    "whole": whole.choices[0].message.content,
    "streamed": "".join(choice.delta.content or "" for choice in choices),
    "finishReasons": [whole.choices[0].finish_reason, choices[-1].finish_reason],
    "outputTokens": [whole.usage.completion_tokens, chunks[-1].usage.completion_tokens],
    "wrongKey": wrong_key,
}
print(json.dumps(seen))
