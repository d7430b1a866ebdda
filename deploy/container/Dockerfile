# From the top of a checkout: docker build -f deploy/container/Dockerfile -t npulink .

FROM debian:12 AS build
WORKDIR /src
COPY deploy/install-packages deploy/packages.txt deploy/
RUN deploy/install-packages build
COPY . .
RUN cmake -S . -B build -G Ninja -DBUILD_TESTING=OFF -DCMAKE_UNITY_BUILD=ON
RUN cmake --build build --target npulink_product
RUN DESTDIR=staged cmake --install build --component Unspecified --prefix /usr
RUN deploy/container/needed-packages staged > needed-packages.txt

FROM debian:12
COPY --from=build /src/needed-packages.txt /tmp/
# The NICs' drivers are loaded at run time, and python3 is for the Python packages.
RUN apt-get update && \
    xargs -a /tmp/needed-packages.txt \
      apt-get install --yes --no-install-recommends ibverbs-providers python3 && \
    rm -rf /tmp/needed-packages.txt /var/lib/apt/lists/*
COPY --from=build /src/staged/usr/ /usr/
# The sockets get this group. The user is root, since only root's capabilities outlast the start of
# a container, and RoCE needs IPC_LOCK.
USER 0:2509
HEALTHCHECK CMD ["npulink", "status"]
CMD ["npulinkd"]
