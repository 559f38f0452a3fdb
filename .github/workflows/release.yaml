name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
env:
  GH_TOKEN: ${{ github.token }}
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml
  build:
    needs: ci
    strategy:
      matrix:
        include:
        - {arch: amd64, runner: ubuntu-24.04}
        - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v4
    - run: deploy/set-version "${GITHUB_REF_NAME#v}"
    - name: Build the image, and take the binaries from it
      run: |
        image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
        docker build -f deploy/Dockerfile -t "$image" .
        test "$(docker run --rm --read-only "$image" version)" = "reseat-actuator ${GITHUB_REF_NAME#v}"
        container=$(docker create "$image")
        mkdir out
        for name in reseat reseat-actuator reseat-decider; do docker cp "$container:/bin/$name" out; done
        cp LICENSE out
        tar -czf "reseat-$GITHUB_REF_NAME-linux-$ARCH.tar.gz" -C out .
        docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker push "$image"
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.arch }}
        path: "*.tar.gz"
  publish:
    needs: build
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v4
    - uses: actions/download-artifact@v4
      with: {path: out, merge-multiple: true}
    - run: deploy/set-version "${GITHUB_REF_NAME#v}"
    - name: Publish the image, the chart, the manifests and the binaries
      run: |
        image=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
        docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker buildx imagetools create -t "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
        sed -i "s|^  repository: reseat$|  repository: $image|" deploy/chart/values.yaml
        helm package deploy/chart -d out
        helm registry login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        helm push "out/reseat-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
        deploy/render > out/manifests.yaml
        (cd out && sha256sum -- * > ../SHA256SUMS)
        gh release create "$GITHUB_REF_NAME" --generate-notes out/* SHA256SUMS
