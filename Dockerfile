ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS build
# `cpu` leaves out 3 GB of CUDA libraries. Empty, it takes torch's usual build, which has them.
ARG TORCH_BACKEND=cpu
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/onstream
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/onstream
WORKDIR /source
# The dependencies come first, so that a change to the code does not fetch them again.
COPY pyproject.toml constraints.txt ./
RUN uv pip install ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND} \
    --requirements pyproject.toml --constraints constraints.txt
COPY README.md LICENSE ./
COPY api api
COPY benchmarks/onstream_bench benchmarks/onstream_bench
COPY core core
COPY learner learner
COPY onstream onstream
COPY producer producer
RUN uv pip install --no-deps .

FROM ${BASE}
# A named volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 onstream \
    && install -d -o onstream /layout /state /library /snapshots /downloads
COPY --from=build /opt/onstream /opt/onstream
ENV PATH=/opt/onstream/bin:$PATH PYTHONUNBUFFERED=1
USER 1000
WORKDIR /state
EXPOSE 8000
ENTRYPOINT ["onstream"]
# `docker run -p` opens the port to the network, so this makes a token and prints a link with it.
CMD ["demo", "--host=0.0.0.0"]
