# docker build -t gpukde .
# docker run --rm --gpus all -v "$PWD:/data" gpukde demo     (leave out --gpus for the CPU)
#
# The CUDA libraries come as wheels, so the host needs only a driver and the NVIDIA
# Container Toolkit. For a driver older than 580, add --build-arg CUDA=cuda12.
FROM python:3.12-slim
ARG CUDA=cuda13

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY pyproject.toml README.md /source/
COPY gpukde /source/gpukde
COPY kernels_cuda /source/kernels_cuda
# The demo leaves its compiled CPU kernels in the image.
RUN pip install --no-cache-dir "/source[$CUDA]" \
    && gpukde demo --backend numba --plot /source/demo.png \
    && rm -r /source

# Any user can write here, so the image also works with --user.
ENV CUPY_CACHE_DIR=/tmp/cupy MPLCONFIGDIR=/tmp/matplotlib
WORKDIR /data
ENTRYPOINT ["gpukde"]
CMD ["info"]
