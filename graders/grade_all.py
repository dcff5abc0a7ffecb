"""Grade every exercise of this course. It takes the options of `minigrad grade`."""

from minigrad.cli import grade_script

if __name__ == "__main__":
    grade_script(__file__)
