"""Turns each sensor's answers into a state, keeps its episodes, and passes its changes on."""
