import openai
import pytest

from tests.core.talking import MODEL


@pytest.fixture
def say(server, recording):
    """Sends the history, and adds the reply to it."""
    client = openai.OpenAI(max_retries=0)

    def say(history, **options):
        history.append(
            client.chat.completions.create(model=MODEL, messages=history, **options).choices[0].message
        )
        return history[-1]

    return say
