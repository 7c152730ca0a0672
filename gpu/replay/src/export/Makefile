# `make run` builds the program and repeats the launch. It needs a C compiler and a CUDA driver.
CFLAGS ?= -O2 -g -Wall

replay: replay.c launch.h
	$(CC) $(CFLAGS) -o $@ replay.c -ldl

run: replay
	./replay

clean:
	rm -f replay

.PHONY: run clean
