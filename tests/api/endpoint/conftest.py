from __future__ import annotations

import openai
import pytest

from tests.api.endpoint.billed import MODEL


@pytest.fixture
def ask(server):
    client = openai.OpenAI(max_retries=0)

    def ask(text, model=MODEL, **options):
        reply = client.chat.completions.create(
            model=model, messages=[{"role": "user", "content": text}], **options
        )
        return reply if options else reply.choices[0].message.content

    return ask
