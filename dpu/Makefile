# Builds snimpi-dpu. On a BlueField: make DOCA=yes && sudo make install

BUILD ?= ../build/dpu
PREFIX ?= /usr/local
CFLAGS ?= -O3 -g
PKG_CONFIG ?= pkg-config

# DOCA's own folders, as on Ubuntu and as on RHEL, come after those that the user names.
DOCA_DIR ?= /opt/mellanox/doca
DOCA_FOLDERS := $(wildcard $(DOCA_DIR)/lib/*/pkgconfig $(DOCA_DIR)/lib64/pkgconfig)
QUERY := PKG_CONFIG_PATH='$(PKG_CONFIG_PATH)$(subst $() ,:,$() $(DOCA_FOLDERS))' $(PKG_CONFIG)

# yes, no, or by default whichever pkg-config says.
DOCA_MODULES := doca-common doca-comch doca-dma
DOCA ?= $(shell $(QUERY) --exists $(DOCA_MODULES) 2>/dev/null && echo yes)

# Without contraction, Arm and x86 forecast the same bits.
NEEDED := -std=c11 -Wall -Wextra -fopenmp -ffp-contract=off $(if $(SNIMPI_WERROR),-Werror)
SOURCES := $(wildcard *.c)

ifeq ($(DOCA),yes)
ifneq ($(shell $(QUERY) --exists $(DOCA_MODULES) && echo found),found)
$(error DOCA was not found: install its SDK, or set DOCA_DIR to its folder)
endif
SOURCES += $(filter-out doca/client.c,$(wildcard doca/*.c))
NEEDED += -DWITH_DOCA $(shell $(QUERY) --cflags $(DOCA_MODULES))
LIBRARIES := $(shell $(QUERY) --libs $(DOCA_MODULES))
endif

# One quick command, run every time, so that no object is left from other flags.
.PHONY: all fuzz install clean
all:
	mkdir -p '$(BUILD)'
	$(CC) $(NEEDED) $(CPPFLAGS) $(CFLAGS) $(SOURCES) $(LDFLAGS) $(LIBRARIES) -o '$(BUILD)/snimpi-dpu'

fuzz:
	mkdir -p '$(BUILD)'
	clang -std=c11 -g -O1 -I. -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		$(filter-out main.c socket_server.c,$(wildcard *.c)) ../tests/predictor/fuzz.c \
		-o '$(BUILD)/fuzz'

install:
	install -D '$(BUILD)/snimpi-dpu' '$(DESTDIR)$(PREFIX)/bin/snimpi-dpu'
	install -d '$(DESTDIR)$(PREFIX)/lib/systemd/system'
	sed 's|/usr/local|$(PREFIX)|' snimpi-dpu.service \
		>'$(DESTDIR)$(PREFIX)/lib/systemd/system/snimpi-dpu.service'

clean:
	rm -f '$(BUILD)/snimpi-dpu' '$(BUILD)/fuzz'
