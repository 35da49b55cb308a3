"""The commands that show and change the policy in force."""
