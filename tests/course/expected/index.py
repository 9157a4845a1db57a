CLAIMS = [
    r'"country": "AU"',
    "The constraint refuses 'Aust'",
    r"likeliest tokens +logprob -8\.\d .*\nbeam search +logprob -5\.\d",
    r"in truth: 5\.9%, by masking: 50\.0%",
    "likeliest: greedy; most repetitive: greedy",
]
