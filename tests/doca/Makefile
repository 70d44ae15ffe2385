# Builds the stand-in as an SDK would install it: point PKG_CONFIG_PATH at BUILD.

BUILD ?= ../../build/doca-stand-in
PLACE = $(abspath $(BUILD))

.PHONY: all
all:
	mkdir -p $(PLACE)
	$(CC) -std=c11 -g -Wall -Wextra -Werror -Iinclude -fPIC -shared -pthread library/*.c \
		-o $(PLACE)/libdoca_stand_in.so
	for name in doca-common doca-comch doca-dma; do \
		printf '%s\n' "Name: $$name" 'Description: test double' 'Version: 3.0.0' \
			'Cflags: -I$(CURDIR)/include' \
			'Libs: -L$(PLACE) -Wl,-rpath,$(PLACE) -ldoca_stand_in' >$(PLACE)/$$name.pc; \
	done
	$(CC) -std=c11 -g -Wall -Wextra -Werror -Iinclude -pthread misuse.c \
		-L$(PLACE) -Wl,-rpath,$(PLACE) -ldoca_stand_in -o $(PLACE)/misuse
