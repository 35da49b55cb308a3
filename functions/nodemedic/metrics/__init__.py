"""Answers the remedies' questions from CloudWatch or from Prometheus. No remedy knows which."""
