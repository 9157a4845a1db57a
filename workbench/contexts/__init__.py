"""What outlasts a call: conversations, and snapshots of KV."""
