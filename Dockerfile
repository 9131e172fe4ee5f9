FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/splitrec && /opt/splitrec/bin/pip install --no-cache-dir -c constraints.txt .

FROM build AS build-training
RUN /opt/splitrec/bin/pip install --no-cache-dir -c constraints.txt '.[train]'

FROM python:3.11-slim AS base
RUN useradd --uid 10001 --create-home splitrec
USER 10001
ENV PATH=/opt/splitrec/bin:$PATH SPLITREC_HOST=0.0.0.0
EXPOSE 8000
ENTRYPOINT ["splitrec"]

# With torch: trains, and runs the demo.
FROM base AS training
COPY --from=build-training /opt/splitrec /opt/splitrec

# The default: serves a bundle on the CPU, without torch.
FROM base AS service
COPY --from=build /opt/splitrec /opt/splitrec
CMD ["serve"]
