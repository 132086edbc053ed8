# From the root of the repository:  docker build -f examples/deploy/Dockerfile -t agents:1 .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY pool /src/pool
COPY ipc /src/ipc
RUN pip install --no-cache-dir "/src[postgres]" \
    && useradd --uid 10001 agents \
    && install -d -o agents -m 700 /data

WORKDIR /app
COPY examples/deploy/app.py .
USER 10001
ENV DRAINPOOL_STORE=/data
VOLUME /data
EXPOSE 8080

# The exec form: drainpool is PID 1, gets the SIGTERM and reaps orphans. It needs no init.
ENTRYPOINT ["drainpool", "run", "app.py", "--http", "0.0.0.0:8080"]
# With `docker run --stop-timeout 30`.
CMD ["--grace", "30"]
