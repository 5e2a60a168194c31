# The last stage is the whole product. `--target slim` has no torch: see docs/small-box.md.
ARG BASE=python:3.11.14-slim-bookworm

FROM scratch AS source
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY api api
COPY benchmarks/onstream_bench benchmarks/onstream_bench
COPY core core
COPY deploy/slim deploy/slim
COPY learner learner
COPY onstream onstream
COPY producer producer

FROM ${BASE} AS builder
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/onstream
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/onstream
WORKDIR /source

FROM ${BASE} AS runner
# A named volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 onstream \
    && install -d -o onstream /layout /state /library /snapshots /downloads
ENV PATH=/opt/onstream/bin:$PATH PYTHONUNBUFFERED=1
USER 1000
WORKDIR /state
EXPOSE 8000
ENTRYPOINT ["onstream"]

FROM builder AS build-slim
# The dependencies come first, so that a change to the code does not fetch them again.
COPY --from=source /source/deploy/slim/pyproject.toml /source/constraints.txt ./
RUN uv pip install --requirements pyproject.toml --constraints constraints.txt
COPY --from=source /source .
RUN uv pip install --no-deps ./deploy/slim

FROM runner AS slim
COPY --from=build-slim /opt/onstream /opt/onstream
ENV ONSTREAM_STATE=/state HF_HOME=/downloads
CMD ["up", "--host=0.0.0.0"]

FROM builder AS build
# `cpu` leaves out 3 GB of CUDA libraries. Empty, it takes torch's usual build, which has them.
ARG TORCH_BACKEND=cpu
COPY --from=source /source/pyproject.toml /source/constraints.txt ./
RUN uv pip install ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND} \
    --requirements pyproject.toml --constraints constraints.txt
COPY --from=source /source .
RUN uv pip install --no-deps .

FROM runner
COPY --from=build /opt/onstream /opt/onstream
# `docker run -p` opens the port to the network, so this makes a token and prints a link with it.
CMD ["demo", "--host=0.0.0.0"]
