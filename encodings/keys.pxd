cpdef bytes encode_key(object key)
cpdef object decode_key(bytes data)
