# From the root of the checkout: docker build -f deploy/Dockerfile -t memefield .
FROM python:3.14-slim
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY agents agents
COPY broker broker
COPY deploy deploy
COPY memefield memefield
COPY world world
RUN pip install --no-cache-dir --only-binary :all: --constraint constraints.txt . \
    && useradd --create-home --uid 1000 memefield \
    && install -d -o memefield /runs /home/memefield/.cache
USER 1000
WORKDIR /runs
ENTRYPOINT ["python", "-P", "-m"]
CMD ["memefield", "--help"]
