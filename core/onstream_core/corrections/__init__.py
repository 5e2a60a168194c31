"""What each record of `samples` does. The learner and the library both go by these rules."""
