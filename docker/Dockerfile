# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t gpukmeans:0.1.0-cpu .
#   docker build -f docker/Dockerfile --target cuda -t gpukmeans:0.1.0-cuda .
FROM python:3.11.13-slim-bookworm AS base

ENV NUMBA_CACHE_DIR=/home/job/.numba PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 job
WORKDIR /opt/gpukmeans
COPY pyproject.toml README.md docker/warm.py ./
COPY gpukmeans gpukmeans
# Numba's cache is tied to each source file's exact time, which an image layer rounds to a second.
# hadolint ignore=DL3013
RUN pip install ".[cloud,dask]" \
    && rm -r gpukmeans \
    && find /usr/local/lib -path "*/site-packages/gpukmeans/*.py" -exec touch -d @1 {} + \
    && python -m compileall -q /usr/local/lib/python3.11/site-packages/gpukmeans
USER 10001
WORKDIR /home/job
RUN python /opt/gpukmeans/warm.py
# Without a shell in between, so that the job itself gets SIGTERM.
ENTRYPOINT ["gpukmeans"]
CMD ["--help"]

# CuPy brings the CUDA libraries, and the NVIDIA container runtime brings the driver.
FROM base AS cuda
ARG CUDA=12
USER 0
RUN pip install "cupy-cuda${CUDA}x[ctk]==14.*" \
    && python -m gpukmeans.backends.cuda.precompile
USER 10001
ENV GPUKMEANS_BACKEND=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM base AS cpu
