# The worker, which expects its config at /app/outpost.toml. Another base needs Python 3.11+, pip, git and CA certificates.
ARG BASE=python:3.11-bookworm
FROM $BASE

WORKDIR /app
COPY . .
RUN git --version && python3 -m pip install --no-cache-dir --constraint constraints.txt '.[kubernetes]'

CMD ["python3", "worker.py"]
