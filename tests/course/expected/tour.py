CLAIMS = [r"<Inspector", r"[1-9]\d+ of \d+ prompt tokens were cached"]
