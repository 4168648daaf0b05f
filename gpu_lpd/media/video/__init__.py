"""Read video files and live streams, and write redacted videos.

urls          parses stream URLs and removes their secrets
container     opens a source and reads its metadata; uses `tls` and `hls`
decoding      decodes packets to frames; see also `cropping` and `deinterlace`
reader        samples and timestamps frames; queues a live stream in `packet_buffer`
reconnect     reopens a live stream after a disconnection
frames        converts a frame's pixels; see also `pixel_aspect`
frame_result  holds a frame and its detections
writer        encodes a masked copy; uses `audio` and `spherical`
"""
