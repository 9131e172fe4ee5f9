# Targets: `service` (the default), `gpu` and `training`. deploy/README.md says what each is for.
ARG PYTHON_IMAGE=python:3.11-slim

FROM $PYTHON_IMAGE AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/splitrec && /opt/splitrec/bin/pip install --no-cache-dir -c constraints.txt '.[kafka]'

# On x86-64, PyPI's torch brings its own CUDA libraries. The host gives the driver.
FROM build AS build-gpu
# Name PyTorch's index of CPU builds here for a far smaller `training` image, which cannot use a GPU.
ARG TORCH_INDEX=""
RUN [ -z "$TORCH_INDEX" ] || /opt/splitrec/bin/pip install --no-cache-dir -c constraints.txt --no-deps --index-url "$TORCH_INDEX" torch
RUN /opt/splitrec/bin/pip install --no-cache-dir -c constraints.txt '.[gpu]'

FROM build-gpu AS build-training
RUN /opt/splitrec/bin/pip install --no-cache-dir -c constraints.txt '.[train]'

FROM $PYTHON_IMAGE AS base
RUN useradd --uid 10001 --create-home splitrec
USER 10001
WORKDIR /home/splitrec
# `serve` watches this folder by default. A new volume that is mounted on it takes its owner.
RUN mkdir models
# Some Kubernetes device plugins put the NVIDIA driver in that folder.
ENV PATH=/opt/splitrec/bin:$PATH LD_LIBRARY_PATH=/usr/local/nvidia/lib64 SPLITREC_HOST=0.0.0.0
EXPOSE 8000
ENTRYPOINT ["splitrec"]
CMD ["serve"]

FROM base AS training
COPY --from=build-training /opt/splitrec /opt/splitrec

FROM base AS gpu
COPY --from=build-gpu /opt/splitrec /opt/splitrec
ENV SPLITREC_DEVICE=cuda

FROM base AS service
COPY --from=build /opt/splitrec /opt/splitrec
