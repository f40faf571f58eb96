// Faults on a heap that grows, from several threads.
package main

import "sync"

var kept [4][][]byte

func main() {
	var all sync.WaitGroup
	for worker := range kept {
		all.Add(1)
		go func(blocks *[][]byte) {
			defer all.Done()
			for len(*blocks) < 50 {
				block := make([]byte, 1<<20)
				for offset := 0; offset < len(block); offset += 4096 {
					block[offset] = 1
				}
				*blocks = append(*blocks, block)
			}
		}(&kept[worker])
	}
	all.Wait()
}
