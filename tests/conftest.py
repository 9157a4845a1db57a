import pytest
import tiny


@pytest.fixture
def smollm():
    return tiny.pretrained(tiny.SMOLLM)


@pytest.fixture
def gpt2():
    return tiny.pretrained(tiny.GPT2)


@pytest.fixture
def llama():
    """A tiny transformers model, and a fresh LM that runs it."""
    model = tiny.tiny_model()
    return model, tiny.quiet_lm(model)
