"""Ready-made controllers, one a file, written against the public API alone."""

from controllers.every_fourth_upper import EveryFourthUpper
from controllers.joined_answers import JoinedAnswers
from controllers.list_of_five import ListOfFive
from controllers.two_languages import TwoLanguages

__all__ = ["EveryFourthUpper", "JoinedAnswers", "ListOfFive", "TwoLanguages"]
