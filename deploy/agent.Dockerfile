# What agents run in. From the repository's top:
#   docker build --file deploy/agent.Dockerfile --tag outpost-agent .
# Another base needs npm and git. Add your repositories' toolchains outside any home:
# the sandbox chooses the uid, and gives it an empty one.
ARG BASE=node:22-bookworm
FROM $BASE

COPY deploy/agent-clis.txt /etc/
RUN npm install --global $(cat /etc/agent-clis.txt) && npm cache clean --force
RUN git --version && claude --version && codex --version
