#!/usr/bin/env bash
# Compiles images/ and ptx/ from the sources here, and lists what NVIDIA's tools say of each file.
# It needs nvcc, ptxas and cuobjdump on PATH. The committed files come from these wheels:
#   nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88
#   nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cuda-cuobjdump==13.2.51
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
rm -rf images ptx
mkdir images ptx

row() { (IFS=$'\t' && echo "$*"); }

image() { nvcc "-${1##*.}" -o "images/$1" "${@:2}" kernels.cu; }
image plain.fatbin -arch=sm_80 --no-compress
image lz4.fatbin -arch=sm_80 --compress-mode=speed -Xfatbin=-compress-all
image zstd.fatbin -arch=sm_80 --compress-mode=size -Xfatbin=-compress-all
image ptx_only.fatbin -gencode=arch=compute_75,code=compute_75
image targets.fatbin -Xfatbin=-compress-all -gencode=arch=compute_75,code=sm_75 \
    -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_120,code=\"sm_120,compute_120\"
image sm_80.cubin -arch=sm_80
image sm_100.cubin -arch=sm_100
image large_parameters.cubin -arch=sm_80 -DLARGE_PARAMETERS

row file kind arch cuobjdump_sha256 >"$scratch/members"
row file kernel registers >"$scratch/kernels"
for path in "$PWD"/images/*; do
    file=${path##*/}
    # The listing names the members in their order, such as "PTX file 1: plain.2.sm_80.ptx".
    for member in $(cuobjdump -lelf -lptx "$path" 2>/dev/null | awk '/^(ELF|PTX) file/ { print $NF }'); do
        stem=${member%.*}
        [ "${member##*.}" = ptx ] && kind=ptx || kind=elf
        hash=$(cd "$scratch" && cuobjdump "-x$kind" "$member" "$path" >/dev/null && sha256sum <"$member")
        row "$file" "$kind" "${stem##*.}" "${hash:0:64}" >>"$scratch/members"
    done
    [ "${file##*.}" = cubin ] || continue
    cuobjdump -res-usage "$path" | awk -v file="$file" -F '[ :]+' -v OFS='\t' \
        '/Function/ { name = $3 } /REG:/ { print file, name, $3 }' >>"$scratch/kernels"
done
mv "$scratch/members" images/INDEX.tsv
mv "$scratch/kernels" images/REGISTERS.tsv

nvcc -ptx -arch=sm_75 -o ptx/sm_75.ptx reduction.cu
nvcc -ptx -arch=sm_90a -lineinfo reduction.cu -o - | sed "s|$PWD/||; s|\"/.*/|\"|" >ptx/lines.ptx
nvcc -ptx -arch=sm_90 -lineinfo inlined.cu -o - | sed "s|$PWD/||" >"$scratch/inlined.ptx"
(cd "$scratch" && ptxas -arch=sm_90 -lineinfo -o inlined.cubin inlined.ptx) && mv "$scratch/inlined.cubin" .
sed '0,/add\.f32/s//add.f33/' ptx/sm_75.ptx >ptx/wrong_type.ptx
sed 's/%f<[0-9]*>/%f<2>/' ptx/sm_75.ptx >ptx/undeclared.ptx

row file verdict first_error_line >ptx/INDEX.tsv
for path in ptx/*.ptx; do
    if said=$(ptxas -arch=sm_90a -o "$scratch/out" "$path" 2>&1); then
        row "${path##*/}" accept -
    else
        row "${path##*/}" reject "$(grep -oP -m1 'line \K\d+(?=; (error|fatal))' <<<"$said")"
    fi >>ptx/INDEX.tsv
done
