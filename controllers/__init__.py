"""Ready-made controllers and recognizers, one a file, written against the public API alone."""

from controllers.balanced_brackets import BalancedBrackets
from controllers.declared_names import DeclaredNames
from controllers.every_fourth_upper import EveryFourthUpper
from controllers.joined_answers import JoinedAnswers
from controllers.list_of_five import ListOfFive
from controllers.two_languages import TwoLanguages

__all__ = [
    "BalancedBrackets",
    "DeclaredNames",
    "EveryFourthUpper",
    "JoinedAnswers",
    "ListOfFive",
    "TwoLanguages",
]
