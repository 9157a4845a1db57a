CLAIMS = [
    r'"country": "AU"',
    r"likeliest tokens +logprob -([\d.]+) .*\nbeam search +logprob -(?!\1)",
    r"in truth: 5\.9%, by masking: 50\.0%",
    "likeliest: greedy; most repetitive: greedy",
]
