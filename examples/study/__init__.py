"""The study of Shahid and Rothe: does reasoning generalise where grounding alone does not?"""
