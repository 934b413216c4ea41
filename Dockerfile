# docker build -t gpukde .
# docker run --rm --gpus all -v gpukde-cache:/cache gpukde info --check
# docker run --rm --gpus all -v gpukde-cache:/cache -v "$PWD:/data" gpukde demo
#
# Leave out --gpus for the CPU. The volume keeps compiled kernels, and the check of each card.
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
ENV CUPY_CACHE_DIR=/cache/cupy NUMBA_CACHE_DIR=/cache/numba MPLCONFIGDIR=/cache/matplotlib

# The demo leaves its compiled CPU kernels in /cache, with which Docker fills a new volume. Any user
# can write there, so the image also works with --user.
RUN pip install --no-cache-dir "/source[$CUDA]" \
    && gpukde demo --backend numba --plot /source/demo.png \
    && rm -r /source \
    && chmod -R a+rwX /cache
VOLUME /cache

WORKDIR /data
ENTRYPOINT ["gpukde"]
CMD ["info"]
