"""Text as the model sees it: token bytes, token sets, prompts and chat templates."""
