package config

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
)

const maxFileSize = 16 << 20

// Files has a digest for each file that a load read or tried to read, for a caller that watches for changes.
type Files map[string][sha256.Size]byte

// Now returns the same files' digests as they are on disk.
func (f Files) Now() Files {
	now := Files{}
	for path, digest := range f {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			now[path] = digest // a pipe can be read only once
			continue
		}
		_, _ = now.read(path) // an unreadable file counts as an empty one
	}
	return now
}

func (f Files) read(path string) (text []byte, err error) {
	defer func() { f[path] = sha256.Sum256(text) }()
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if text, err = io.ReadAll(io.LimitReader(file, maxFileSize+1)); len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return text, err
}
